import type { Node } from '../../node/index.js';
import type { Orchestrator } from '../../runtime/index.js';
import type { Jobs } from '../jobs/jobs.js';
import type { RecentStarts } from '../status-page/recent-starts.js';
import type { StatusReporter } from '../status-page/reporter.js';
import type { Builds } from '../templates/builds.js';
import type { Uploads } from '../templates/uploads.js';

/** What the daemon's handlers work with. */
export interface Daemon {
  node: Node;
  sandboxes: Orchestrator;
  jobs: Jobs;
  builds: Builds;
  uploads: Uploads;
  status: StatusReporter;
  starts: RecentStarts;
  /** Of a cluster. */
  isMember: boolean;
}
