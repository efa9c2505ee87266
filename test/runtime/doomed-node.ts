// A node that does what its parent asks, until it is killed.
import { openNode } from '../../node/index.js';
import { Orchestrator } from '../../runtime/index.js';
import { sh } from './test-template.js';

const node = await Orchestrator.open(await openNode(JSON.parse(process.argv[2])));
process.on('message', async ([method, ...args]) => {
  const value = await (method === 'sh' ? sh(node.reach(args[0]), args[1]) : node[method](...args));
  process.send({ value });
});
process.send({});
