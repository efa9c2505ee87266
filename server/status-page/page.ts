import { createHash } from 'node:crypto';
import { html, raw } from 'hono/html';
import type { Markup } from './markup.js';
import { link } from './place.js';
import type { StatusReport } from './report.js';
import { SCRIPT } from './script.js';
import { STYLE } from './style.js';
import { summary } from './summary.js';
import { nodes, sandboxes, templates } from './tables.js';

function hashSource(text: string): string {
  return `'sha256-${createHash('sha256').update(text).digest('base64')}'`;
}

export async function pageWith(status: number, content: Markup): Promise<Response> {
  const policy = [
    "default-src 'none'",
    `script-src ${hashSource(SCRIPT)}`,
    `style-src ${hashSource(STYLE)}`,
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
  ];
  const page = await html`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>snapyard status</title>
<style>${raw(STYLE)}</style>
</head>
<body>
<header><h1>snapyard <span>status</span></h1>
<nav><a href="#">Overview</a> ${link({ view: 'names' }, 'Names')} ${link({ view: 'tree' }, 'Fork tree')}</nav>
<p id="notice" role="status"></p></header>
<main>${content}</main>
<script type="module">${raw(SCRIPT)}</script>
</body>
</html>`;
  const headers = {
    'content-type': 'text/html; charset=utf-8',
    'content-security-policy': policy.join('; '),
    'cross-origin-opener-policy': 'same-origin',
    'x-content-type-options': 'nosniff',
    'referrer-policy': 'no-referrer',
    'cache-control': 'no-store',
  };
  return new Response(page.toString(), { status, headers });
}

export function statusPage(report: StatusReport): Promise<Response> {
  const problems = report.problems.map((problem) => html`<p class="problem">${problem}</p>`);
  return pageWith(200, html`${problems}${summary(report)}${templates(report)}${nodes(report)}${sandboxes(report)}`);
}

/** What a request without a good key gets. The field has no name, so that no form submission can carry it. */
export function keyPrompt(): Promise<Response> {
  return pageWith(
    401,
    html`<form>
<label for="key">API key</label>
<input id="key" type="password" autocomplete="current-password" required autofocus>
<button>Show status</button>
<p>A read-only key is enough for all but files. This tab forgets it when you close or reload it.</p>
<noscript><p>Sending the key needs JavaScript.</p></noscript>
</form>`,
  );
}
