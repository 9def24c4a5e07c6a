// Sends a message without leaving the page, so that its text and files stay until the console has taken it.
"use strict";

const LONGEST_SIDE = 1600;
const composer = document.querySelector("[data-in-place]");
const picker = document.querySelector("[type=file]");
let chosen = [];

function complain(text) {
  Object.assign(picker.form.querySelector("[role=alert]"), { textContent: text, hidden: !text });
}

function choose(files) {
  const transfer = new DataTransfer();
  const chips = picker.form.querySelector(".chosen");
  chosen = files;
  chips.replaceChildren();
  for (const file of files) {
    transfer.items.add(file);
    const remove = Object.assign(document.createElement("button"), { type: "button", textContent: "×" });
    remove.ariaLabel = `${chips.dataset.remove} ${file.name}`;
    remove.onclick = () => choose(chosen.filter((each) => each !== file));
    chips.appendChild(document.createElement("li")).append(file.name, remove);
  }
  picker.files = transfer.files;
}

// A phone's photo is several times what a message can carry.
async function fitted(file, most) {
  const picture = file.size > most && file.type.startsWith("image/") && (await createImageBitmap(file).catch(() => null));
  if (!picture) return file;
  for (const side of [LONGEST_SIDE, LONGEST_SIDE * 0.75, LONGEST_SIDE / 2]) {
    const scale = Math.min(1, side / Math.max(picture.width, picture.height));
    const canvas = new OffscreenCanvas(Math.ceil(picture.width * scale), Math.ceil(picture.height * scale));
    const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "white" });
    pen.fillRect(0, 0, canvas.width, canvas.height);
    pen.drawImage(picture, 0, 0, canvas.width, canvas.height);
    const smaller = await canvas.convertToBlob({ type: "image/jpeg", quality: 0.8 });
    if (smaller.size <= most) return new File([smaller], file.name.replace(/\.\w+$/, "") + ".jpg", { type: smaller.type });
  }
  return file;
}

async function send(form) {
  const { message, id } = form.elements;
  const [text, sent, most] = [message.value, chosen, Number(picker.dataset.most)];
  const pictures = sent.filter((file) => file.type.startsWith("image/"));
  const room = most - sent.reduce((sum, file) => sum + (pictures.includes(file) ? 0 : file.size), 0);
  const files = await Promise.all(sent.map((file) => fitted(file, room / pictures.length)));
  if (files.reduce((sum, file) => sum + file.size, 0) > most) return complain(picker.dataset.tooMuch);
  const body = new FormData(form);
  body.set("message", text);
  body.delete("files");
  for (const file of files) body.append("files", file);
  const response = await fetch(nameOf(form), { method: "POST", body, signal: AbortSignal.timeout(30000) });
  if (response.status === 401) return location.reload();
  const page = await pageOf(response);
  const problem = !response.ok && page.querySelector("main [role=alert]:not([hidden])")?.textContent;
  if (!response.ok && !problem) throw new Error(response.statusText);
  id.value = page.querySelector("#say [name=id], form[action='/chat'] [name=id]")?.value ?? id.value;
  if (problem) return complain(problem);
  complain("");
  choose(chosen.filter((file) => !sent.includes(file)));
  // What was typed while it was on its way is the next message.
  message.value = message.value.startsWith(text) ? message.value.slice(text.length) : message.value;
  keep(nameOf(form));
  if (message.value) keep(new URL(response.url).pathname, { message: message.value });
  if (!chat) return location.assign(response.url);
  scrollTo(0, document.body.scrollHeight);
  wake();
}

picker?.addEventListener("change", () => choose([...chosen, ...picker.files]));

picker?.form.addEventListener("paste", ({ clipboardData }) => {
  if (!clipboardData.getData("text/plain")) choose([...chosen, ...clipboardData.files]);
});

composer?.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (composer.matches(".held") || !(composer.elements.message.value.trim() || chosen.length)) return;
  composer.classList.add("held");
  await send(composer).catch(() => complain(composer.querySelector("[role=alert]").dataset.unanswered));
  composer.classList.remove("held");
});
