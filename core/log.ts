import type { Logger } from 'pino';
import { errorMessage, isOutOfDescriptors } from './errors.js';
import { escapeControls } from './escape-controls.js';
import { lazyPackage } from './lazy-package.js';

const pino = lazyPackage<typeof import('pino')>('pino');

export const LOG_LEVELS = ['debug', 'info', 'warn', 'error', 'silent'] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];
type Severity = Exclude<LogLevel, 'silent'>;

const SECRET_FIELDS = ['authorization', 'password', 'secret', 'token', 'apiKey', 'secretAccessKey', 'sessionToken'];

let level: LogLevel = 'warn';
let format: 'text' | 'json' = 'text';
let logger: Logger | undefined;

/** Commands log lines of text; daemons log JSON. Both go to stderr. */
export function configureLog(options: { level: LogLevel; format: 'text' | 'json' }): void {
  ({ level, format } = options);
  logger = undefined;
  if (format !== 'json') return;
  // Node's own listener writes text to stderr, unless the user has sent its warnings to a file.
  if (!process.env.NODE_REDIRECT_WARNINGS) process.removeAllListeners('warning');
  process.off('warning', logWarning).on('warning', logWarning);
}

function logWarning({ name, message }: Error): void {
  log.warn(message, { warning: name });
}

function writeEscaped(text: string): void {
  process.stderr.write(escapeControls(text));
}

function writeAsText(line: string): void {
  const { level: severity, msg, time: _time, ...fields } = JSON.parse(line);
  const details = level === 'debug' && Object.keys(fields).length > 0 ? ` ${JSON.stringify(fields)}` : '';
  writeEscaped(`${severity === 'warn' ? 'warning' : severity}: ${msg}${details}\n`);
}

function logAt(severity: Severity): (message: string, fields?: object) => void {
  return (message, fields = {}) => {
    if (LOG_LEVELS.indexOf(severity) < LOG_LEVELS.indexOf(level)) return;
    try {
      logger ??= pino()(
        {
          level,
          base: null,
          formatters: { level: (label) => ({ level: label }) },
          redact: SECRET_FIELDS.flatMap((field) => [field, `*.${field}`]),
        },
        { write: format === 'json' ? writeEscaped : writeAsText },
      );
    } catch (error) {
      // Running out of descriptors is when a line is needed most.
      if (!isOutOfDescriptors(error)) throw error;
      const line = JSON.stringify({ level: severity, time: Date.now(), msg: message });
      return format === 'json' ? writeEscaped(`${line}\n`) : writeAsText(line);
    }
    logger[severity](fields, '%s', message);
  };
}

export const log: Record<Severity, (message: string, fields?: object) => void> = {
  debug: logAt('debug'),
  info: logAt('info'),
  warn: logAt('warn'),
  error: logAt('error'),
};

/** A handler for the failure of work that nobody waits for, or that can be done without. */
export function logFailure(what: string, severity: Severity = 'warn'): (error: unknown) => undefined {
  return (error) => void log[severity](`${what}: ${errorMessage(error)}`);
}
