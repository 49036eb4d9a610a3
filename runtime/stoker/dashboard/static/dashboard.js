// Every page works without this. It adds self-refresh, "/" to search, and going through bulk steps.

const INTERVAL = 5000;
const PATIENCE = 60000;

const byId = (id) => document.getElementById(id);
const [main, live, stale] = ["main", "live", "stale"].map(byId);
const checkboxes = () => [...document.querySelectorAll("[form=selected]")];

let stopped = sessionStorage.getItem("stopped") === "true";
let timer;

// Rows must not move under someone who is choosing or copying from them.
function isHeld() {
  const selection = getSelection();
  const selecting = !selection.isCollapsed && selection.containsNode(main, true);
  return selecting || checkboxes().some((box) => box.checked);
}

function showState() {
  live.textContent = live.dataset.state = stopped ? "Stopped" : isHeld() ? "Held" : "Live";
}

function plan(delay) {
  clearTimeout(timer);
  timer = setTimeout(refresh, delay);
}

async function refresh() {
  if (stopped || document.hidden || !main.hasAttribute("data-live")) return;
  const began = performance.now();
  if (!isHeld()) {
    const trouble = await load();
    stale.hidden = !trouble;
    if (trouble) stale.textContent = `This page is out of date. ${trouble}`;
  }
  // A slow stack is asked less often.
  plan(Math.min(Math.max(INTERVAL, 4 * (performance.now() - began)), PATIENCE));
}

async function load() {
  let response, page;
  try {
    const signal = AbortSignal.timeout(PATIENCE);
    response = await fetch(location.href, { headers: { "X-Refresh": "1" }, signal });
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    return "The dashboard does not answer. Is its command still running?";
  }
  if (!response.ok) {
    return byId("cause") ? "" : page.getElementById("cause").textContent;
  }
  if (!isHeld()) morph(main, page.getElementById("main"));
  document.title = page.title;
  return "";
}

// Change only what differs, so that focus, typed text and scroll stay where they are.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const spares = Map.groupBy(old.childNodes, keyOf);
  const pairs = [...fresh.childNodes].map((node) => [spares.get(keyOf(node))?.shift(), node]);
  for (const unused of [...spares.values()].flat()) unused.remove();
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept) morph(kept, node);
    if (kept && kept === next) next = next.nextSibling;
    else place(kept ?? node, old, next);
  }
}

function keyOf(node) {
  return `${node.nodeName} ${node.dataset?.key ?? ""}`;
}

function place(node, parent, next) {
  const focused = document.activeElement;
  parent.insertBefore(node, next);
  if (node.contains(focused)) focused.focus({ preventScroll: true });
}

if (main?.hasAttribute("data-live")) {
  live.hidden = false;
  live.addEventListener("click", () => {
    stopped = !stopped;
    sessionStorage.setItem("stopped", stopped);
    showState();
    plan(0);
  });
  document.addEventListener("change", ({ target }) => {
    if (target.id === "all") for (const box of checkboxes()) box.checked = target.checked;
    showState();
  });
  document.addEventListener("selectionchange", showState);
  document.addEventListener("visibilitychange", () => plan(0));
  showState();
  plan(INTERVAL);
}

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input:not([type=checkbox]), select")) {
    event.preventDefault();
    byId("find")?.focus();
  }
});

byId("step")?.submit();
