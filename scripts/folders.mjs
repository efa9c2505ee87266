/** The source folders, lowest first. A folder imports only from those before it. */
export const FOLDERS = [
  'core',
  'formats',
  'repository',
  'cache',
  'p2p',
  'registry',
  'runtime',
  'builder',
  'node',
  'client',
  'server',
  'cluster',
  'library',
  'cli',
];
