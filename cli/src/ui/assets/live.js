// Keeps the page current by fetching it again, and moves through a grid by the arrow keys.

const SHORTEST_PAUSE_MS = 1000;
const PATIENCE_MS = 20000;

/**
 * Changes only what differs, so that focus, selection and typed text stay.
 * @param {Element} shown
 * @param {Element} fresh
 */
function patch(shown, fresh) {
  if (shown.hasAttribute("data-loaded-once") || shown.isEqualNode(fresh)) return;
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const before = [...shown.childNodes];
  const after = [...fresh.childNodes];
  for (const surplus of before.slice(after.length)) surplus.remove();
  after.forEach((next, at) => {
    const old = before[at];
    if (!old) shown.append(next);
    else if (old instanceof Element && next instanceof Element && isSamePart(old, next)) {
      patch(old, next);
    } else if (!old.isEqualNode(next)) old.replaceWith(next);
  });
}

/**
 * @param {Element} one
 * @param {Element} other
 * @returns {boolean}
 */
function isSamePart(one, other) {
  return one.tagName === other.tagName && one.id === other.id;
}

let lastText = "";

/** @returns {Promise<string>} Why the page is out of date, or nothing. */
async function refresh() {
  const options = { headers: { "X-Drover-Refresh": "1" }, signal: AbortSignal.timeout(PATIENCE_MS) };
  const answer = await fetch(location.href, options);
  const text = await answer.text();
  if (answer.ok && text === lastText) return "";
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!answer.ok) return page.getElementById("failure")?.textContent ?? text;
  if (document.getElementById("failure")) location.reload();
  for (const part of ["header", "main"]) {
    const shown = document.querySelector(part);
    const fresh = page.querySelector(part);
    if (shown && fresh) patch(shown, fresh);
  }
  lastText = text;
  return "";
}

async function keepCurrent() {
  const began = performance.now();
  const banner = document.getElementById("stale");
  if (banner && !document.hidden) {
    const why = await refresh().catch(() => "drover ui has ended, or does not answer");
    const notice = why && !document.getElementById("failure") ? `This page is out of date: ${why}` : "";
    if (banner.textContent !== notice) banner.textContent = notice;
  }
  // A large fleet is asked for less often, which spares both the coordinator and the browser.
  setTimeout(keepCurrent, Math.max(SHORTEST_PAUSE_MS, 3 * (performance.now() - began)));
}

/** @param {KeyboardEvent} event */
function moveInGrid(event) {
  const cell = event.target;
  if (!(cell instanceof HTMLElement) || event.altKey || event.ctrlKey || event.metaKey) return;
  const grid = cell.parentElement;
  if (!grid?.classList.contains("grid")) return;
  const cells = [...grid.querySelectorAll("a")];
  const at = [...grid.children].indexOf(cell);
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  /** @type {Record<string, number>} */
  const targets = {
    ArrowLeft: at - 1,
    ArrowRight: at + 1,
    ArrowUp: at - columns,
    ArrowDown: at + columns,
    Home: 0,
    End: cells.length - 1,
  };
  const target = cells[targets[event.key] ?? -1];
  if (!target) return;
  event.preventDefault();
  target.focus();
}

document.addEventListener("keydown", moveInGrid);
setTimeout(keepCurrent, SHORTEST_PAUSE_MS);
