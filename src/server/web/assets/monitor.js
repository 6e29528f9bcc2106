// Polls the server, and says so when it cannot answer. It rests while nobody is looking.

import { fetchHealth, fetchJson } from "./api.js";
import { byId, setText } from "./dom.js";
import { percent } from "./format.js";
import { LiveView } from "./live.js";

const INTERVAL_MS = 1000;
const TIMEOUT_MS = 10_000;
// Expert load is by far the largest reading: it is taken less often, and only after new work.
const EXPERT_INTERVAL_SECONDS = 2.5;

const STATES = {
  draining: "The server is shutting down.",
  stalled: "The server has stalled: a step of the model is taking too long.",
};

function showBanner(text, { loading = false, progress = null, needsKey = false } = {}) {
  byId("server-state").hidden = text === "";
  setText(byId("server-state-text"), text);
  setText(byId("load-percent"), progress === null ? "" : percent(progress));
  const bar = byId("load-progress");
  bar.hidden = !loading;
  if (progress === null) bar.removeAttribute("value");
  else bar.value = progress;
  byId("enter-key").hidden = !needsKey;
  byId("live").classList.toggle("stale", text !== "");
}

// A model that was opened by its path has that for a name, and the end of it says the most.
function showModel(name) {
  setText(byId("model"), name.split("/").filter(Boolean).slice(-2).join("/"));
  byId("model").title = name;
}

export class Monitor {
  #live = new LiveView();
  #askForKey;
  #isWatched = false;
  #timer = 0;
  #request = null; // aborts the poll in progress
  #experts = null; // the status at which they were last read

  constructor(askForKey) {
    this.#askForKey = askForKey;
    document.addEventListener("visibilitychange", () => this.poll());
  }

  /** Whether the live view is on show. */
  setWatched(isWatched) {
    this.#isWatched = isWatched;
    this.poll();
  }

  /** Reads the server's state now, and then for as long as there is a reason to. */
  async poll() {
    clearTimeout(this.#timer);
    this.#request?.abort();
    if (document.hidden) return;
    const request = (this.#request = new AbortController());
    this.#timer = setTimeout(() => request.abort("timeout"), TIMEOUT_MS);
    let goOn = true;
    try {
      goOn = !(await this.#read(request.signal)) || this.#isWatched;
    } catch (error) {
      if (request.signal.aborted && request.signal.reason !== "timeout") return;
      if (error.status === 401) {
        goOn = false;
        showBanner("This server needs an API key.", { needsKey: true });
        this.#askForKey();
      } else {
        showBanner(`No contact: ${error.message}. Trying again.`);
      }
    }
    if (request !== this.#request) return;
    clearTimeout(this.#timer);
    if (goOn) this.#timer = setTimeout(() => this.poll(), INTERVAL_MS);
  }

  /** Returns whether the server is ready. */
  async #read(signal) {
    const { status: state, phase, progress } = await fetchHealth(signal);
    if (state === "loading") {
      showBanner(phase ? `Starting: ${phase}` : "Starting", { loading: true, progress });
      return false;
    }
    if (state !== "ok") {
      showBanner(STATES[state] ?? "The server is not ready.");
      return false;
    }
    const status = await fetchJson("status", { signal });
    showBanner("");
    showModel(status.model);
    if (!this.#isWatched) return true;
    this.#live.show(status);
    if (this.#expertsAreOld(status)) {
      this.#live.showExperts(await fetchJson("status/experts", { signal }));
      this.#experts = status;
    }
    return true;
  }

  #expertsAreOld({ instance, clock, tokens, requests }) {
    const then = this.#experts;
    if (then?.instance !== instance) return true;
    const worked =
      requests.running > 0 || then.requests.running > 0 || tokens.prompt > then.tokens.prompt;
    return worked && clock - then.clock >= EXPERT_INTERVAL_SECONDS;
  }
}
