// What the pages cannot do by themselves: copy, confirm, stay up to date, and read a link's fragment.

const REFRESH_MS = 3000;
const COPIED_MS = 1500;
/** An element that differs in one of these is another element, and must not inherit a focus. */
const IDENTITY = ["id", "action", "href", "data-purpose"];

/**
 * @param {Element} button
 * @returns {Promise<void>}
 */
async function copy(button) {
  const code = button.parentElement?.querySelector("code");
  if (!code) return;
  try {
    await navigator.clipboard.writeText(code.textContent ?? "");
    button.textContent = "Copied";
  } catch {
    // Only secure origins have a clipboard.
    getSelection()?.selectAllChildren(code);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), COPIED_MS);
}

/**
 * @param {string} question
 * @param {Element} button The one that was pressed, whose label the answer takes.
 * @returns {Promise<boolean>}
 */
function ask(question, button) {
  const dialog = document.querySelector("dialog");
  const [text, agree] = [dialog?.querySelector("p"), dialog?.querySelector(".primary")];
  if (!dialog || !text || !agree) return Promise.resolve(false);
  text.textContent = question;
  agree.textContent = button.textContent;
  agree.classList.toggle("danger", button.classList.contains("danger"));
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

/**
 * Asks first where a form wants that, and sends no form twice.
 * @param {SubmitEvent} event
 * @returns {Promise<void>}
 */
async function submit(event) {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || form.method !== "post") return;
  event.preventDefault();
  const question = form.dataset.confirm;
  if (form.hasAttribute("aria-busy")) return;
  if (question && !(await ask(question, event.submitter ?? form))) return;
  form.setAttribute("aria-busy", "true");
  form.submit();
}

/**
 * @param {Node} old
 * @param {Node} fresh
 * @returns {boolean}
 */
function isSame(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return false;
  if (!(old instanceof Element && fresh instanceof Element)) return true;
  return IDENTITY.every((name) => old.getAttribute(name) === fresh.getAttribute(name));
}

/**
 * Makes `old` like `fresh` in place, so that focus, scrolling and open sections survive.
 * @param {Node} old
 * @param {Node} fresh
 */
function morph(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || old.getAttribute(name) === value) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  freshes.forEach((child, index) => {
    const before = olds[index];
    if (!before) old.append(child);
    else if (isSame(before, child)) morph(before, child);
    else before.replaceWith(child);
  });
  for (const gone of olds.slice(freshes.length)) gone.remove();
}

/**
 * Whether a change now could move something from under the reader's hand.
 * @returns {boolean}
 */
function isInUse() {
  const busy = "dialog[open], [aria-busy], tbody button:hover, .finding button:hover, main :active";
  return document.querySelector(busy) !== null || getSelection()?.type === "Range";
}

/**
 * @param {HTMLElement} main
 * @param {Element} toggle
 * @returns {Promise<void>}
 */
async function refresh(main, toggle) {
  const response = await fetch(location.href).catch(() => null);
  // The session has ended, or what the page showed is gone.
  if (response?.redirected || response?.status === 404) return location.reload();
  const text = response?.ok ? await response.text().catch(() => "") : "";
  const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
  if (toggle.ariaPressed !== "true") return;
  toggle.classList.toggle("stale", !fresh);
  toggle.textContent = fresh ? "Live" : "Reconnecting";
  if (fresh && !isInUse()) morph(main, fresh);
}

/**
 * @param {HTMLElement} main
 * @param {Element} toggle
 * @returns {Promise<void>}
 */
async function stayLive(main, toggle) {
  toggle.addEventListener("click", () => {
    const isOn = toggle.ariaPressed !== "true";
    toggle.ariaPressed = String(isOn);
    toggle.textContent = isOn ? "Live" : "Frozen";
  });
  while (toggle.isConnected) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (!document.hidden && toggle.ariaPressed === "true") await refresh(main, toggle);
  }
}

/**
 * Moves a portal link's token from the address into the form.
 * @param {HTMLElement} form
 */
function enterPortal(form) {
  const field = form.querySelector("[name=token]");
  if (!location.hash) return;
  if (!(form instanceof HTMLFormElement && field instanceof HTMLInputElement)) {
    // A reload would send the spent link's form again.
    return location.replace(`?again${location.hash}`);
  }
  field.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
  if (form.dataset.portal === "enter") form.requestSubmit();
}

/**
 * Leaves an address that can be reloaded without sending a form again, or telling old news.
 * @param {HTMLElement} main
 */
function settleAddress(main) {
  const address = new URL(main.dataset.address ?? location.href, location.href);
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
}

/** Opens and focuses the field that a link names. */
function revealField() {
  const field =
    location.hash.startsWith("#field-") && document.getElementById(location.hash.slice(1));
  if (!field) return;
  field.closest("details")?.setAttribute("open", "");
  field.focus();
}

document.addEventListener("submit", submit);
document.addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.matches("[data-copy]")) void copy(target);
});
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) location.reload();
});

const main = document.querySelector("main");
const toggle = document.querySelector("button.live");
const portal = document.querySelector("[data-portal]");
if (portal instanceof HTMLElement) {
  addEventListener("hashchange", () => enterPortal(portal));
  enterPortal(portal);
} else if (main) {
  settleAddress(main);
  revealField();
  if (toggle) void stayLive(main, toggle);
}
