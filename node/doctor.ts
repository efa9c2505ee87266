import { type Settings, toSnapyardError } from '../core/index.js';
import { adviseUpgrade, openRepository } from '../repository/index.js';
import { type Diagnosis, examineMachine, type Finding } from '../runtime/index.js';

const STORE_TIMEOUT_MS = 5000;

export async function diagnose(settings: Settings): Promise<Diagnosis> {
  const [machine, repository] = await Promise.all([examineMachine(settings), examineRepository(settings)]);
  return { ...machine, findings: [...machine.findings, { name: 'repository', ...repository }] };
}

async function examineRepository(settings: Settings): Promise<Omit<Finding, 'name'>> {
  const signal = AbortSignal.timeout(STORE_TIMEOUT_MS);
  try {
    await using repository = await openRepository(settings);
    const { location } = repository.backend;
    if (!(await repository.exists(signal)))
      return { status: 'ok', detail: `The first write creates it at ${location}.` };
    const advice = adviseUpgrade(repository.format);
    return advice
      ? { status: 'limited', ...advice }
      : { status: 'ok', detail: `Format ${repository.format} at ${location}` };
  } catch (thrown) {
    if (signal.aborted)
      return { status: 'missing', detail: 'It did not answer in time.', hint: 'Check --repo, and the network.' };
    const { message, hint } = toSnapyardError(thrown);
    return { status: 'missing', detail: message, hint };
  }
}
