// Line drawings on a grid of 16.

import { h } from "../lib/dom.js";

const circle = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const PATHS = {
  cluster: `${circle(8, 3.5, 2)}${circle(3.5, 12, 2)}${circle(12.5, 12, 2)}M7 5.4 4.5 10.1M9 5.4l2.5 4.7M5.6 12h4.8`,
  queues: "M1.5 4.5h13v7h-13zM5 7v2M8 7v2M11 7v2",
  exchanges: "M1.5 8H6l3-4h5M6 8l3 4h5M12 2l2 2-2 2M12 10l2 2-2 2",
  connections: "M6 1.5v3M10 1.5v3M4 4.5h8V7a4 4 0 0 1-8 0zM8 11v3.5",
  channels: "M1.5 4h13M1.5 8h13M1.5 12h13M11.5 2.5 13 4l-1.5 1.5M4.5 10.5 3 12l1.5 1.5",
  policies: `M2 4.5h6M12 4.5h2M2 11.5h2M8 11.5h6${circle(10, 4.5, 2)}${circle(6, 11.5, 2)}`,
  federation: `${circle(3.5, 3.5, 2)}${circle(12.5, 3.5, 2)}${circle(8, 12.5, 2)}M4.4 5.3l2.7 5.4M11.6 5.3l-2.7 5.4`,
  shovels: "M1.5 4.5h3v7h-3zM11.5 4.5h3v7h-3zM6 8h4M8.5 6.5 10 8 8.5 9.5",
  users: `${circle(8, 5, 2.75)}M2.5 14a5.5 4 0 0 1 11 0`,
  vhosts: "M8 1.5 14 5v6l-6 3.5L2 11V5zM2 5l6 3.5L14 5M8 8.5v6",
  definitions: "M3.5 1.5H9.5l3 3v10h-9zM6 8h4M6 11h4",
  disc: "M2.5 4c0-3 11-3 11 0s-11 3-11 0v8c0 3 11 3 11 0V4M2.5 8c0 3 11 3 11 0",
  ram: "M4 4h8v8H4zM6.5 1.5V4M9.5 1.5V4M6.5 12v2.5M9.5 12v2.5M1.5 6.5H4M1.5 9.5H4M12 6.5h2.5M12 9.5h2.5",
  search: `${circle(7, 7, 4.5)}M10.5 10.5 14 14`,
  notice: `${circle(8, 8, 6.25)}M8 5v3.5M8 11v.01`,
  theme: "M13.5 9.5A6 6 0 1 1 6.5 2.5a5 5 0 0 0 7 7z",
  leave: "M6 2.5H2.5v11H6M6.5 8H14M11 5l3 3-3 3",
};

export function icon(name) {
  return h(
    "svg.icon",
    { viewBox: "0 0 16 16", "aria-hidden": "true" },
    h("path", { d: PATHS[name] }),
  );
}

export function brand() {
  return h("div.brand", h("img", { src: "icon.svg", alt: "", width: 26, height: 26 }), "WarrenMQ");
}
