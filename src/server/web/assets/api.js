// Requests to the server. Paths are relative, so the page also works under a proxy's prefix.

import { apiKey } from "./storage.js";

/** `status` is 0 if no answer came. */
export class ApiError extends Error {
  constructor(message, status = 0, code = "") {
    super(message);
    this.status = status;
    this.code = code;
  }
}

// A header carries bytes, and the server compares them with the key's UTF-8.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

async function request(path, { body, signal }) {
  const headers = {};
  if (apiKey.get()) headers.Authorization = `Bearer ${asBytes(apiKey.get())}`;
  if (body) headers["Content-Type"] = "application/json";
  const method = body ? "POST" : "GET";
  try {
    return await fetch(path, { method, headers, signal, body: body && JSON.stringify(body) });
  } catch {
    throw new ApiError("the server cannot be reached");
  }
}

async function accepted(response) {
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  const message = error?.message ?? `the server answered with status ${response.status}`;
  throw new ApiError(message, response.status, error?.code);
}

/** A GET, or with a `body` a POST. */
export async function fetchJson(path, options = {}) {
  return (await accepted(await request(path, options))).json();
}

/** The server's state, which it also describes when it answers 503. */
export async function fetchHealth(signal) {
  const response = await request("health", { signal });
  return (response.status === 503 ? response : await accepted(response)).json();
}

/** Yields the chunks of a streamed chat completion. Throws unless it arrives whole. */
export async function* streamChat(fields, signal) {
  const body = { ...fields, stream: true, stream_options: { include_usage: true } };
  const response = await accepted(await request("v1/chat/completions", { body, signal }));
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new ApiError("the connection to the server was lost");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((text) => text.startsWith("data: "))) {
      if (line === "data: [DONE]") {
        // Reading to the end keeps the connection for the next request.
        await reader.read().catch(() => {});
        return;
      }
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new ApiError(chunk.error.message, 500, chunk.error.code);
      yield chunk;
    }
  }
}
