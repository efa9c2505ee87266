import type { Api } from '../http/api.js';
import { HttpError } from '../http/failures.js';
import { keyPrompt, statusPage } from './page.js';
import type { StatusReport } from './report.js';

/** Any role may read it. It is for people, so the OpenAPI document leaves it out. */
export function addStatusRoute(api: Api, report: () => Promise<StatusReport>): void {
  api.get('/status', async (c) => {
    try {
      c.var.authenticate();
    } catch (error) {
      const isBrowser = c.req.header('accept')?.includes('text/html');
      if (isBrowser && error instanceof HttpError && error.status === 401) return keyPrompt();
      throw error;
    }
    return statusPage(await report());
  });
}
