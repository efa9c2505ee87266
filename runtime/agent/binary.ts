import { compiledProgram } from '../compiled-program.js';

export function agentBinary(): Promise<string> {
  return compiledProgram('agent', 'runtime/agent/guest');
}
