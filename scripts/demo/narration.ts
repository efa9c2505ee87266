let step = 0;

export function heading(title: string): void {
  console.log(`\n${++step}. ${title}`);
}

export function say(lines: string): void {
  console.log(step === 0 || lines.startsWith('\n') ? lines : lines.replace(/^/gm, '   '));
}

export function seconds(ms: number): string {
  return `${(ms / 1000).toFixed(2)} s`;
}
