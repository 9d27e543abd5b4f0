// DOM helpers. Strings enter the page only as text nodes, so titles and queries cannot inject markup.

export function getElement(id) {
  return document.getElementById(id);
}

/** Creates an element with the DOM `properties`. Children that are null or empty are omitted. */
export function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export function createMutedText(text, tagName = "p") {
  return createElement(tagName, { className: "muted" }, text);
}

export function createLinkButton(text, onClick) {
  return createElement("button", { className: "link", onclick: withErrorBanner(onClick) }, text);
}

/** Replaces the children of the element `id` with `items`, or with `placeholder` if there are none. */
export function renderList(id, items, placeholder) {
  const children = items.length > 0 ? items : [placeholder];
  getElement(id).replaceChildren(...children);
}

export function addSubmitHandler(formId, handler) {
  getElement(formId).addEventListener("submit", (event) => {
    event.preventDefault();
    withErrorBanner(handler)();
  });
}

/** Wraps `handler` so that an error that it throws is displayed in the page's error banner. */
export function withErrorBanner(handler) {
  return async (...args) => {
    const banner = getElement("error-banner");
    banner.hidden = true;
    try {
      await handler(...args);
    } catch (error) {
      banner.textContent = error.message;
      banner.hidden = false;
    }
  };
}
