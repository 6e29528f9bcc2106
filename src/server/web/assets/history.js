// The dialog that lists saved conversations, and moves them to and from files.

import { showNotices } from "./chat.js";
import { Conversation, isHandoff } from "./conversation.js";
import { button, byId, download, element } from "./dom.js";
import { timestamp } from "./format.js";
import { deleteConversation, listConversations, loadConversation } from "./storage.js";

const MAX_HANDOFF_BYTES = 1 << 20;

/** Editors on Windows add a byte order mark and carriage returns, and may write UTF-16. */
async function readHandoff(file) {
  if (file.size > MAX_HANDOFF_BYTES) throw new Error("it is over 1 MiB");
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { 0xff: "utf-16le", 0xfe: "utf-16be" }[bytes[0]] ?? "utf-8";
  let text;
  try {
    text = new TextDecoder(encoding, { fatal: true }).decode(bytes).replace(/\r\n?/g, "\n");
  } catch {
    throw new Error("it is not UTF-8 text; save it as UTF-8");
  }
  if (!isHandoff(text)) throw new Error('it has no heading such as "## Goal"');
  return text;
}

export function setUpHistory(chat) {
  const dialog = byId("history-dialog");

  async function remove({ id, title }) {
    if (!confirm(`Delete "${title}" for good?`)) return;
    if (id === chat.conversation.id) await chat.open(new Conversation());
    deleteConversation(id);
    fill();
    byId("close-history").focus();
  }

  function row(saved) {
    const conversation = saved.entries && new Conversation(saved);
    const title = conversation?.title ?? "A conversation that this version cannot read";
    const isCurrent = saved.id === chat.conversation.id;
    const onOpen = () => {
      dialog.close();
      // Another tab may have added to it since the list was made.
      if (!isCurrent) chat.open(new Conversation(loadConversation(saved.id) ?? saved));
    };
    const open = button(title, onOpen, { class: "open", "aria-current": isCurrent });
    open.disabled = !conversation;
    if (conversation) {
      const style = { dateStyle: "medium", timeStyle: "short" };
      open.append(element("small", {}, new Date(saved.updated).toLocaleString(undefined, style)));
    }
    const attributes = { class: "quiet", "aria-label": `Delete ${title}` };
    const discard = button("Delete", () => remove({ id: saved.id, title }), attributes);
    return element("li", {}, open, discard);
  }

  function fill() {
    byId("history").replaceChildren(...listConversations().map(row));
    byId("download-transcript").disabled = chat.conversation.entries.length === 0;
  }

  byId("show-history").addEventListener("click", () => {
    fill();
    dialog.showModal();
  });
  byId("close-history").addEventListener("click", () => dialog.close());
  byId("download-transcript").addEventListener("click", () =>
    download(`conversation-${timestamp()}.md`, chat.conversation.toMarkdown()),
  );
  byId("open-handoff").addEventListener("click", () => byId("handoff-file").click());
  byId("handoff-file").addEventListener("change", async ({ target }) => {
    const [file] = target.files;
    if (!file) return;
    dialog.close();
    try {
      await chat.open(Conversation.fromHandoff(await readHandoff(file)), { isNew: true });
    } catch (error) {
      showNotices({ error: `${file.name} cannot be opened as a handoff: ${error.message}.` });
    }
    target.value = "";
  });
}
