// Commits a daemon's captures, so that the work of that delays none of its requests.
import { serveCommits } from '../runtime/index.js';
import { openNode } from './open-node.js';

serveCommits(openNode);
