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

function tell(text, isFailure) {
  notice.textContent = text;
  notice.classList.toggle('failed', isFailure);
}

async function show(key) {
  if (!/^[ -~]+$/.test(key)) return false;
  const headers = { 'X-API-Key': key };
  const response = await fetch(location.pathname, { headers, redirect: 'error', signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.status === 401 || response.status === 403) return false;
  if (!response.ok) throw new Error('status ' + response.status);
  const page = new DOMParser().parseFromString(await response.text(), 'text/html');
  // Replacing the text would end a selection, and a sideways scroll.
  const isInUse = !getSelection().isCollapsed || [...main.children].some((child) => child.scrollLeft > 0);
  if (isInUse && !form.isConnected) return true;
  main.replaceChildren(...page.querySelector('main').children);
  tell('Updated ' + new Date().toLocaleTimeString(), false);
  return true;
}

async function follow(key) {
  try {
    if (!document.hidden && !(await show(key))) {
      main.replaceChildren(form);
      return tell('That key was refused.', true);
    }
  } catch (error) {
    tell('No answer (' + error.message + ').' + (form.isConnected ? '' : ' These figures are old.'), true);
  }
  if (!form.isConnected) setTimeout(follow, REFRESH_MS, key);
}

form?.addEventListener('submit', async (event) => {
  event.preventDefault();
  const [input, button] = form.elements;
  const key = input.value.trim();
  button.disabled = true;
  await follow(key);
  form.reset();
  button.disabled = false;
});
`;
