// What `test_layout.py` asks of a page. It runs before the page's own scripts.

(() => {
  const CONTROLS = "a[href], button, input, select, textarea, summary, [tabindex='0']";
  const reached = new WeakSet();
  const fetchPlainly = fetch;
  let requests = 0;

  window.fetch = (...given) => {
    requests += 1;
    return fetchPlainly(...given)
      .then((response) => response.clone().blob().then(() => response))
      .finally(() => (requests -= 1));
  };
  addEventListener("focusin", (event) => reached.add(event.target));

  const frame = () => new Promise(requestAnimationFrame);
  const describe = (element) => element.outerHTML.slice(0, 120);
  const shown = () =>
    [...(document.querySelector("dialog[open]") ?? document.body).querySelectorAll("*")].filter(
      (element) => element.checkVisibility() && !element.closest(".spoken, .skip, svg *"),
    );
  const controls = () =>
    shown().filter((element) => (element.matches(CONTROLS) || element.onclick) && !element.disabled);

  /** Whether it sticks out of its card or the screen, or a box that scrolls sideways hides it. */
  function overflows(element) {
    const box = element.getBoundingClientRect();
    const holder = element.parentElement.closest(".card, dialog, html").getBoundingClientRect();
    const isCut = getComputedStyle(element.parentElement).textOverflow === "ellipsis";
    if (isCut) return false;
    if (box.width > 0 && (box.left < holder.left - 1 || box.right > holder.right + 1)) return true;
    return [...element.childNodes].some((node) => textOverflows(node, holder));
  }

  function textOverflows(node, holder) {
    if (!(node instanceof Text) || getComputedStyle(node.parentElement).overflowX !== "visible") {
      return false;
    }
    const range = new Range();
    range.selectNode(node);
    return range.getBoundingClientRect().right > holder.right + 1;
  }

  window.inspection = {
    async settle() {
      for (let quiet = 0; quiet < 3; quiet = requests ? 0 : quiet + 1) await frame();
    },
    overflowing() {
      const { scrollWidth, clientWidth } = document.documentElement;
      const found = shown().filter(overflows).slice(0, 3).map(describe);
      return scrollWidth > clientWidth ? [`the page is ${scrollWidth} px wide`, ...found] : found;
    },
    countControls: () => controls().length,
    unreached: () =>
      controls()
        // The arrow keys move within a group of these.
        .filter((element) => !reached.has(element) && element.type !== "radio")
        .map(describe),
  };
})();
