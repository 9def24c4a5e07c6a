// Every page works without this. It keeps the inbox and a chat current, and shows times in the visitor's zone.
"use strict";

const POLL_MS = 3000;
const HOLD_MS = 800;
const list = document.getElementById("calls");
const chat = document.getElementById("chat");

function localize(page) {
  for (const time of page.querySelectorAll("time")) {
    const style = { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" };
    time.title = time.textContent;
    time.textContent = new Date(time.dateTime).toLocaleString(document.documentElement.lang, style);
  }
}

localize(document);

// A search's dates mean the visitor's days, and its address holds only what was filled in.
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.method !== "get") return;
  if (formData.get("since") || formData.get("until")) formData.set("zone", Intl.DateTimeFormat().resolvedOptions().timeZone);
  else formData.delete("zone");
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

document.addEventListener("click", ({ target }) => {
  if (target.matches(".tick input")) target.scrollIntoView({ block: "nearest" }); // from under the bar that it opens
  if (!target.matches("button[aria-controls]")) return;
  const opens = target.ariaExpanded !== "true";
  target.ariaExpanded = opens;
  if (opens) document.getElementById(target.getAttribute("aria-controls")).elements.reason.focus();
});

// Single sign-on leaves the site, so what a form held waits in this tab.
document.querySelector("[data-keeps]")?.addEventListener("click", ({ target }) => {
  const { next, kept } = target.closest("form").elements;
  sessionStorage.kept = JSON.stringify([next.value, kept.value]);
});

const keptForm = document.querySelector("[data-kept]");
if (keptForm && !sessionStorage.kept) location.replace("/");
else if (keptForm) {
  const [action, fields] = JSON.parse(sessionStorage.kept);
  sessionStorage.removeItem("kept");
  keptForm.action = action;
  for (const [name, value] of new URLSearchParams(fields)) {
    keptForm.append(Object.assign(document.createElement("input"), { type: "hidden", name, value }));
  }
}

// A batch's bar says how many items are ticked, on this page and on others.
document.addEventListener("change", ({ target }) => {
  const line = target.name === "tick" && document.querySelector("[data-some]");
  const count = line && new FormData(target.form).getAll("tick").length;
  if (line) line.textContent = count ? line.dataset.some.replace("#", count) : line.dataset.none;
});

// A second click would be told that it came too late.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.matches(".held")) return event.preventDefault();
  if (form.matches("[data-in-place]")) return; // chat.js sends it
  form.classList.add("held");
  if (form.matches("[action='/sign-out']")) sessionStorage.clear();
  else if (form.method === "post") sessionStorage.sent = nameOf(form);
});

// What is typed stays in this tab until the console has taken it, whatever page is loaded meanwhile.
const DRAFTS = `drafts ${document.body.dataset.person}`;
const drafts = JSON.parse(sessionStorage[DRAFTS] ?? "{}");
const TYPED = "form[method=post] :is(textarea, select, input:not([type]))";
const nameOf = (form) => new URL(form.getAttribute("action"), location).pathname;

function keep(name, fields) {
  drafts[name] = fields;
  sessionStorage[DRAFTS] = JSON.stringify(drafts);
}

function restore(part) {
  for (const field of part.querySelectorAll(`${TYPED}, .composer [name=id]`)) {
    const typed = drafts[nameOf(field.form)]?.[field.name];
    if (typed === undefined) continue;
    field.value = typed;
    if (typed && field.name === "reason") document.querySelector(`[aria-controls="${field.form.getAttribute("id")}"]`)?.setAttribute("aria-expanded", "true");
  }
}

document.addEventListener("input", ({ target }) => {
  if (!target.matches(TYPED)) return;
  const name = nameOf(target.form);
  keep(name, { ...drafts[name], [target.name]: target.value, id: target.form.elements.id?.value });
});

document.addEventListener("click", ({ target }) => target.matches("[data-discards]") && keep(nameOf(target.closest("form"))));

// Going back, as from the browser's page for a console that is down, does not show that the form has arrived.
const hasArrived = !("failed" in document.body.dataset) && performance.getEntriesByType("navigation")[0]?.type !== "back_forward";
if (sessionStorage.sent && hasArrived) keep(sessionStorage.sent);
sessionStorage.removeItem("sent");
restore(document);

addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  sessionStorage.removeItem("sent");
  location.reload();
});

// Enter sends a message, unless it ends an input method's composition or comes with Shift.
document.addEventListener("keydown", (event) => {
  const isPlainEnter = event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229;
  if (!isPlainEnter || !event.target.matches("[data-enter-sends]")) return;
  event.preventDefault();
  event.target.form.requestSubmit();
});

// A click meant for a card that has just moved would land on another call. A key goes where the focus is.
function hold(part) {
  part.classList.add("held");
  setTimeout(() => part.classList.remove("held"), HOLD_MS);
}

// The notice of what was just done would be taken for news of whatever comes next.
function dropNotice() {
  document.querySelector("[data-passing]")?.remove();
}

function copyContent(shown, fresh) {
  if (fresh?.dataset.key && fresh.dataset.key === shown.dataset.key) return; // so that an open question stays open
  if (fresh && shown.innerHTML !== fresh.innerHTML) {
    if (fresh.dataset.key) {
      shown.dataset.key = fresh.dataset.key;
      dropNotice();
    }
    shown.className = fresh.className;
    shown.replaceChildren(...fresh.childNodes);
  }
}

// Arguments are never swapped under a reader's eyes: a card keeps its digest, and says that it is out of date.
function update(card, fresh) {
  if (card.dataset.digest === fresh.dataset.digest) {
    const parts = fresh.querySelectorAll("[data-live]");
    card.querySelectorAll("[data-live]").forEach((part, index) => copyContent(part, parts[index]));
    if ("expired" in fresh.dataset) card.querySelectorAll("footer > :not(.votes)").forEach((part) => part.remove());
  } else {
    card.querySelector(".changed").hidden = false;
    card.querySelector("footer").hidden = true;
    card.querySelector(".tick")?.remove();
  }
}

function merge(page) {
  const fresh = new Map([...page.getElementById("calls").children].map((card) => [card.id, card]));
  for (const card of [...list.children]) {
    if (fresh.has(card.id)) update(card, fresh.get(card.id));
    else card.remove();
    fresh.delete(card.id);
  }
  list.append(...fresh.values());
  fresh.forEach(restore);
  if (fresh.size) dropNotice();
  list.dataset.pace = page.getElementById("calls").dataset.pace ?? "";
  document.title = page.title;
}

// Line by line, so that a screen reader hears only what is new.
function mergeChat(chat, fresh) {
  const ids = new Set([...fresh.children].map((line) => line.id));
  for (const line of [...chat.children]) if (!ids.has(line.id)) line.remove();
  [...fresh.children].forEach((line, place) => {
    const shown = chat.children[place];
    if (shown?.id === line.id) return copyContent(shown, line);
    document.getElementById(line.id)?.remove();
    chat.insertBefore(line, shown ?? null);
  });
}

async function refresh(source) {
  const response = await fetch(source, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(10000) });
  if (response.redirected || [403, 404].includes(response.status)) return list && location.assign(list.dataset.gone ?? source);
  if (!response.ok) throw new Error(response.statusText);
  const page = await pageOf(response);
  if (!list !== !page.getElementById("calls") && page.getElementById("items")) return location.assign(source); // a batch has begun or ceased to wait
  localize(page);
  const wasAtEnd = innerHeight + scrollY >= document.body.scrollHeight - 160;
  const placeOf = (part) => part.getBoundingClientRect().bottom + part.innerText;
  const pressable = () => [...document.querySelectorAll("main :is(article > footer, .write > form, .run-actions, .bottom-bar)")];
  const places = new Map(pressable().map((part) => [part, placeOf(part)]));
  if (chat && chat.textContent !== page.getElementById("chat").textContent) dropNotice();
  if (chat) mergeChat(chat, page.getElementById("chat"));
  if (list) merge(page);
  for (const part of document.querySelectorAll("[data-refresh]")) copyContent(part, page.getElementById(part.id));
  if (chat && wasAtEnd) scrollTo(0, document.body.scrollHeight);
  for (const part of pressable()) if (places.get(part) !== placeOf(part)) hold(part);
}

async function pageOf(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

let wake = () => {};

async function keepCurrent(source) {
  const offline = document.getElementById("offline");
  while (true) {
    await new Promise((resolve) => setTimeout((wake = resolve), Number(list?.dataset.pace) || POLL_MS));
    if (document.hidden) continue;
    const answered = await refresh(source).then(() => true, () => false);
    if (offline) offline.hidden = answered;
  }
}

// The notice of a queued decision comes first. Its source has the call too.
const live = document.querySelector("[data-source]");
if (live) keepCurrent(live.dataset.source);
if (chat) scrollTo(0, document.body.scrollHeight);
