// Serves one mount. It is a process of its own because a thread that serves a mount must never wait on it.
import { errorMessage, log } from '../../../core/index.js';
import { answerCalls } from '../../system/process-calls.js';
import { MountService } from './service.js';

const STOP_TIMEOUT_MS = 5000;

// After somebody else's unmount it stays, so that its owner can still ask what was read.
const service = new MountService(() => process.send?.('unmounted', undefined, undefined, () => {}));
answerCalls(service);

// The owner may need the mount while it shuts down, so only its going ends this process.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => {});
process.stderr.on('error', () => {});
process.once('disconnect', async () => {
  setTimeout(() => process.exit(0), STOP_TIMEOUT_MS);
  await service.stop().catch((error: unknown) => log.warn(`The mount did not stop cleanly: ${errorMessage(error)}`));
  process.exit(0);
});
