/**
 * Runs in the browser. It asks for the page again with the key in a header, and goes on doing so. The key stays in a
 * variable: a cookie or storage would be open to a guest's files, which signed URLs serve from this origin.
 */
export const SCRIPT = `
const REFRESH_MS = 5000;
const TIMEOUT_MS = 30000;
const form = document.querySelector('form');
const main = document.querySelector('main');
const notice = document.querySelector('#notice');
let key;
/** An answer to an earlier request is dropped. */
let latestTurn = 0;

function tell(text, isFailure) {
  notice.textContent = text;
  notice.classList.toggle('failed', isFailure);
}

/** The fragment names a view, and none means the overview. Gives null if the key is refused. */
async function load(place) {
  if (!/^[ -~]+$/.test(key)) return null;
  const address = location.pathname + (place ? '/browse?' + place : '');
  const headers = { 'X-API-Key': key };
  const response = await fetch(address, { headers, redirect: 'error', signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.status === 401 || response.status === 403) return null;
  if (!response.ok) throw new Error('status ' + response.status);
  return new DOMParser().parseFromString(await response.text(), 'text/html').querySelector('main');
}

/** Only the overview is asked for again, since snapshots do not change. */
async function show(isRefresh) {
  const turn = ++latestTurn;
  const place = location.hash.slice(1);
  if (!isRefresh) tell('Loading', false);
  try {
    const content = isRefresh && document.hidden ? undefined : await load(place);
    if (turn !== latestTurn) return;
    if (content === null) {
      main.replaceChildren(form);
      return tell('That key was refused.', true);
    }
    // Replacing the text would end a selection, and a sideways scroll.
    const isInUse = !getSelection().isCollapsed || [...main.children].some((child) => child.scrollLeft > 0);
    if (content && !(isRefresh && isInUse)) {
      main.replaceChildren(...content.children);
      if (!isRefresh) scrollTo(0, 0);
      tell('Updated ' + new Date().toLocaleTimeString(), false);
    }
  } catch (error) {
    if (turn !== latestTurn) return;
    tell('No answer (' + error.message + ').' + (form.isConnected ? '' : ' These figures are old.'), true);
  }
  if (!form.isConnected && !place) setTimeout(() => turn === latestTurn && show(true), REFRESH_MS);
}

addEventListener('hashchange', () => key !== undefined && !form.isConnected && show(false));

main.addEventListener('submit', async (event) => {
  event.preventDefault();
  if (event.target !== form) return void (location.hash = new URLSearchParams(new FormData(event.target)));
  const [input, button] = form.elements;
  key = input.value.trim();
  button.disabled = true;
  await show(false);
  form.reset();
  button.disabled = false;
});
`;
