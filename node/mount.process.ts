// Serves one mount. It is a process of its own because a thread that serves a mount must never wait on it.
import { serveMount } from '../runtime/index.js';
import { openNode } from './open-node.js';

serveMount(openNode);
