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
  const kept = pairUp([...shown.childNodes], [...fresh.childNodes]);
  const staying = new Set(kept.values());
  for (const old of [...shown.childNodes]) if (!staying.has(old)) old.remove();
  let place = shown.firstChild;
  for (const next of [...fresh.childNodes]) {
    const old = kept.get(next);
    if (!old) {
      shown.insertBefore(next, place);
      continue;
    }
    place = old.nextSibling;
    if (old instanceof Element && next instanceof Element) patch(old, next);
    else if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
  }
}

/**
 * For each fresh node, the shown one that is the same thing. None has to move, since that would cost it the focus.
 * @param {ChildNode[]} shown
 * @param {ChildNode[]} fresh
 * @returns {Map<ChildNode, ChildNode>}
 */
function pairUp(shown, fresh) {
  /** @type {Map<string, number[]>} */
  const places = new Map();
  shown.forEach((node, at) => {
    const key = keyOf(node);
    if (!places.get(key)?.push(at)) places.set(key, [at]);
  });
  const focused = shown.findIndex((node) => node.contains(document.activeElement));
  const focusedKey = focused < 0 ? "" : keyOf(shown[focused]);
  const isUnique = places.get(focusedKey)?.length === 1;
  const focusGoesTo = isUnique ? fresh.findIndex((node) => keyOf(node) === focusedKey) : -1;
  const pairs = new Map();
  let last = -1;
  fresh.forEach((node, at) => {
    const limit = at < focusGoesTo ? focused : shown.length;
    const found = places.get(keyOf(node))?.find((place) => place > last && place < limit);
    if (found === undefined) return;
    pairs.set(node, shown[found]);
    last = found;
  });
  return pairs;
}

/**
 * A link never becomes another link, so Enter goes where the focus was put.
 * @param {ChildNode} node
 * @returns {string}
 */
function keyOf(node) {
  if (!(node instanceof Element)) return "";
  const name = node.getAttribute("data-key") ?? node.querySelector(":scope > a")?.getAttribute("href");
  return [node.tagName, node.id, name, node.getAttribute("href")].join(" ");
}

let isLive = true;
let lastText = "";

/** @returns {Promise<string>} Why the page is out of date, or nothing. */
async function refresh() {
  const headers = new Headers();
  if (document.querySelector("#disks[data-loaded-once]")) headers.set("X-Drover-Has-Disks", "1");
  const options = { headers, signal: AbortSignal.timeout(PATIENCE_MS) };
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
  isLive = page.querySelector("script") !== null;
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
  if (isLive) setTimeout(keepCurrent, Math.max(SHORTEST_PAUSE_MS, 3 * (performance.now() - began)));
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
