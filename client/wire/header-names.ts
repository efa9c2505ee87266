export const ENVD_PORT = 49983;
export const SANDBOX_ID_HEADER = 'e2b-sandbox-id';
export const SANDBOX_PORT_HEADER = 'e2b-sandbox-port';
export const ACCESS_TOKEN_HEADER = 'x-access-token';

/** Set to `false` by `sandbox exec`, which ends with its command even if background children keep the output open. */
export const WAIT_FOR_OUTPUT_HEADER = 'snapyard-wait-for-output';

/** In the end envelope of a command that never ran: 126 or 127, as a shell would say. */
export const EXIT_STATUS_TRAILER = 'snapyard-exit-status';
