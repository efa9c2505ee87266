export { runGateway } from './gateway/gateway.js';
export { Membership } from './node/membership.js';
export { runScheduler } from './scheduler/scheduler.js';
