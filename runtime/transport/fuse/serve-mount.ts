import { errorMessage, log } from '../../../core/index.js';
import { answerCalls } from '../../system/process-calls.js';
import { MountService, type OpenStorage } from './service.js';

const STOP_TIMEOUT_MS = 5000;

/** Makes this process serve one mount for its parent. */
export function serveMount(openStorage: OpenStorage): void {
  // After somebody else's unmount it stays, so that its owner can still ask what was read.
  const service = new MountService(openStorage, () => process.send?.('unmounted', undefined, undefined, () => {}));
  answerCalls(service);

  // The owner may need the mount while it shuts down, so only its going ends this process.
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => {});
  process.stderr.on('error', () => {});
  process.once('disconnect', async () => {
    setTimeout(() => process.exit(0), STOP_TIMEOUT_MS);
    await service.stop().catch((error: unknown) => log.warn(`The mount did not stop cleanly: ${errorMessage(error)}`));
    process.exit(0);
  });
}
