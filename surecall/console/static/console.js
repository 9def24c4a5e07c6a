// Every page works without this. It keeps the inbox current, and shows times in the visitor's zone.
"use strict";

const POLL_MS = 3000;
const HOLD_MS = 800;

for (const time of document.querySelectorAll("time")) {
  const style = { dateStyle: time.closest(".timeline") ? undefined : "medium", timeStyle: "medium", hourCycle: "h23" };
  time.title = time.textContent;
  time.textContent = new Date(time.dateTime).toLocaleString(document.documentElement.lang, style);
}

document.addEventListener("click", ({ target }) => {
  if (!target.matches("button[aria-controls]")) return;
  const opens = target.ariaExpanded !== "true";
  target.ariaExpanded = opens;
  if (opens) document.getElementById(target.getAttribute("aria-controls")).elements.reason.focus();
});

// A second click would be told that it came too late, and a click meant for a card that has just moved
// would land on another call.
document.addEventListener("submit", (event) => {
  if (event.target.closest(".held")) event.preventDefault();
  else event.target.classList.add("held");
});

addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

function hold(card) {
  card.classList.add("held");
  setTimeout(() => card.classList.remove("held"), HOLD_MS);
}

function copyContent(shown, fresh) {
  if (fresh && shown.innerHTML !== fresh.innerHTML) {
    shown.className = fresh.className;
    shown.replaceChildren(...fresh.childNodes);
  }
}

// Arguments are never swapped under a reader's eyes: a card keeps its digest, and says that it is out of date.
function update(card, fresh) {
  if (card.dataset.digest === fresh.dataset.digest) {
    const parts = fresh.querySelectorAll("[data-live]");
    card.querySelectorAll("[data-live]").forEach((part, index) => copyContent(part, parts[index]));
  } else {
    card.querySelector(".changed").hidden = false;
    card.querySelector("footer").hidden = true;
  }
}

function merge(list, page) {
  const places = new Map([...list.children].map((card) => [card, card.getBoundingClientRect().top]));
  const fresh = new Map([...page.getElementById("calls").children].map((card) => [card.id, card]));
  for (const card of places.keys()) {
    if (fresh.has(card.id)) update(card, fresh.get(card.id));
    else card.remove();
    fresh.delete(card.id);
  }
  list.append(...fresh.values());
  for (const card of list.children) {
    if (places.get(card) !== card.getBoundingClientRect().top) hold(card);
  }
  for (const part of document.querySelectorAll("[data-refresh]")) copyContent(part, page.getElementById(part.id));
  document.title = page.title;
}

async function refresh(list) {
  const response = await fetch(list.dataset.source, { signal: AbortSignal.timeout(10000) });
  if (response.redirected || [403, 404].includes(response.status)) return location.assign(list.dataset.source);
  if (!response.ok) throw new Error(response.statusText);
  merge(list, new DOMParser().parseFromString(await response.text(), "text/html"));
}

async function keepCurrent(list) {
  const offline = document.getElementById("offline");
  while (list.isConnected) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    if (!document.hidden) offline.hidden = await refresh(list).then(() => true, () => false);
  }
}

const calls = document.querySelector("#calls[data-source]");
if (calls) keepCurrent(calls);
