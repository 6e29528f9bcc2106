// The box in which messages are written. What is typed is kept until a reply to it has begun.

import { isEmptyMessage } from "./conversation.js";
import { byId, setText } from "./dom.js";
import { draft } from "./storage.js";
import { following } from "./transcript.js";

// On a touch screen there is no Shift+Enter, and a button is at hand.
const hasKeyboard = () => !matchMedia("(pointer: coarse)").matches;

export class Composer {
  #box = byId("message");
  #held = ""; // sent, but not yet answered
  #isBusy = false;
  #hasHistory = false;

  constructor({ send, stop }) {
    const submit = () => send(this.#take());
    this.#box.value = draft.get();
    this.#box.addEventListener("input", () => this.#update());
    this.#box.addEventListener("keydown", (event) => {
      const isComposing = event.isComposing || event.keyCode === 229; // Safari gives only the code
      if (event.key !== "Enter" || event.shiftKey || isComposing || !hasKeyboard()) return;
      event.preventDefault();
      if (!this.#isBusy && !event.repeat) submit();
    });
    byId("composer").addEventListener("submit", (event) => {
      event.preventDefault();
      if (this.#isBusy) stop();
      else submit();
      this.focus();
    });
    addEventListener("keydown", ({ key, isComposing }) => {
      if (key === "Escape" && !isComposing && !document.querySelector("dialog[open]")) stop();
    });
    new ResizeObserver(() => this.#update()).observe(byId("chat"));
  }

  focus() {
    if (hasKeyboard()) this.#box.focus();
  }

  setState({ isBusy, hasHistory }) {
    this.#isBusy = isBusy;
    this.#hasHistory = hasHistory;
    this.#update();
  }

  /** The message that was sent is now in the transcript. */
  release() {
    this.#held = "";
    this.#update();
  }

  /** Unless it was released, puts the message back, before anything that has been typed since. */
  restore() {
    if (this.#held !== "") this.#box.value = this.#allText;
    this.release();
  }

  get #allText() {
    return [this.#held, this.#box.value].filter((text) => text !== "").join("\n\n");
  }

  #take() {
    this.#held = isEmptyMessage(this.#box.value) ? "" : this.#box.value;
    this.#box.value = "";
    this.#update();
    return this.#held;
  }

  #update() {
    draft.set(this.#allText);
    const handsOff = this.#hasHistory && isEmptyMessage(this.#box.value);
    setText(byId("send"), this.#isBusy ? "Stop" : handsOff ? "Hand off" : "Send");
    byId("send").classList.toggle("primary", !this.#isBusy && !handsOff);
    following(() => {
      this.#box.style.height = "";
      if (this.#box.scrollHeight > 0) this.#box.style.height = `${this.#box.scrollHeight}px`;
    });
  }
}
