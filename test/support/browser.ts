import { type Browser, chromium } from 'playwright-core';
import { findProgram } from '../../core/index.js';

/** Without these, Chromium calls its maker's hosts at every start. */
const QUIET = ['--disable-quic', '--disable-background-networking', '--disable-component-update', '--disable-sync'];

export function launchChromium() {
  return chromium.launch({ executablePath: findProgram('chromium'), args: ['--disable-gpu', ...QUIET] });
}

/** A tab at a server's status page, with what it asked for and what its policy blocked. */
export async function openStatusPage(browser: Browser, url: string) {
  const page = await browser.newPage();
  const requested: string[] = [];
  const faults: string[] = [];
  page.setDefaultTimeout(60_000);
  page.on('request', (request) => requested.push(request.url()));
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('console', (message) => message.text().includes('Content Security Policy') && faults.push(message.text()));
  await page.goto(`${url}/status`);
  const giveKey = async (key: string) => {
    await page.getByLabel('API key').fill(key);
    await page.getByRole('button').click();
  };
  const rowsOf = async (section: string) =>
    (await page.locator(`#${section} tbody tr`).allInnerTexts()).map((row) => row.trim().split(/\s*\t\s*/));
  return { page, requested, faults, giveKey, rowsOf };
}
