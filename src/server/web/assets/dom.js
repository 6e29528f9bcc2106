// Small helpers for the document. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

/** A new element with these attributes and children. */
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export function button(label, onClick, attributes = {}) {
  const node = element("button", { type: "button", ...attributes }, label);
  node.addEventListener("click", onClick);
  return node;
}

/** Leaves the node alone if it has this text, so that a selection in it survives. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Has a screen reader say the text. */
export function announce(text) {
  byId("announcer").textContent = text;
}

export function download(name, markdown) {
  const href = URL.createObjectURL(new Blob([markdown], { type: "text/markdown" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Browsers withhold that API from a page that another machine serves over plain HTTP.
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  if (!copied) throw new Error("the browser refused to copy");
}

export function copyButton(label, readText) {
  const onClick = async () => {
    node.textContent = await copy(readText()).then(
      () => "Copied",
      () => "Not copied",
    );
    announce(node.textContent);
    setTimeout(() => (node.textContent = "Copy"), 1500);
  };
  const node = button("Copy", onClick, { class: "quiet", "aria-label": label });
  return node;
}
