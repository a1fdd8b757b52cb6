// Keeps the page current: it asks for its own address again, and changes only what differs.
"use strict";

const PAUSE_MS = 200;
const main = document.querySelector("main");
const connection = document.querySelector("#connection");

// Elements that stay keep their focus, their scroll position and what was typed or ticked in them.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.matches(".chart")) {
    old.dataset.chart = fresh.dataset.chart;
    return;
  }
  if (old.matches("details")) fresh.open = old.open;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const key = (node) => `${node.nodeName} ${node.id} ${node.classList?.contains("chart")}`;
  const spare = new Map();
  for (const node of old.childNodes) spare.get(key(node))?.push(node) ?? spare.set(key(node), [node]);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(key(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept) patch(kept, node);
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

async function ask(address, options) {
  const response = await fetch(address, options).catch(() => null);
  const trouble = !response ? "The console does not answer, so this page is not current. Trying again."
    : response.status === 401 ? "The console was restarted. Open the new link that it printed."
    : response.ok ? "" : `The console could not answer (${response.status}), so this page is not current.`;
  if (connection.textContent !== trouble) connection.textContent = trouble;
  return response;
}

async function refresh() {
  const address = location.href;
  const response = await ask(address, { headers: { "X-Version": main.dataset.version } });
  const html = response?.status === 200 && (await response.text().catch(() => ""));
  if (html && address === location.href) {
    patch(main, new DOMParser().parseFromString(html, "text/html").querySelector("main"));
    await drawCharts();
  }
}

async function follow() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(follow, connection.textContent ? 5 * PAUSE_MS : PAUSE_MS);
  }
}

function show(query) {
  history.replaceState(null, "", location.pathname + query + location.hash);
}

function filter(form) {
  show(`?${new URLSearchParams(new FormData(form))}`);
}

document.addEventListener("click", async (event) => {
  const { dataset, search } = event.target;
  if (dataset.post) {
    const response = await ask(dataset.post, { method: "POST" });
    if (response && !response.ok) alert("The run could not be asked to stop. May the console write in its folder?");
  } else if ("inPlace" in dataset) {
    event.preventDefault();
    show(search);
  }
});
document.addEventListener("input", ({ target: { form } }) => form?.id === "filter" && filter(form));

// The cookie holds the token from here on, and it should not be seen over a shoulder.
const query = new URLSearchParams(location.search);
query.delete("token");
show(`${query}` && `?${query}`);
// The reader may have been quicker than this script.
for (const field of document.querySelectorAll("#filter label > *")) {
  if (field.value !== (query.get(field.name) ?? "")) filter(field.form);
}
follow();
