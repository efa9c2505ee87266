/** The path for each part that was given a file, from the options that the commands and the library share. */
export function partPaths(files: {
  diskFile?: string;
  memoryFile?: string;
  stateFile?: string;
}): Record<string, string> {
  const all = Object.entries({ disk: files.diskFile, memory: files.memoryFile, state: files.stateFile });
  return Object.fromEntries(all.flatMap(([part, path]) => (path === undefined ? [] : [[part, path]])));
}
