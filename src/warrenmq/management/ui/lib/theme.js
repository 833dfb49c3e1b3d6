// Light or dark: the system's choice until the user makes one.

const KEY = "warrenmq.theme";
const root = document.documentElement;

export function restoreTheme() {
  const theme = localStorage.getItem(KEY);
  if (theme) root.dataset.theme = theme;
}

export function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  if (root.dataset.theme === system) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, root.dataset.theme);
}
