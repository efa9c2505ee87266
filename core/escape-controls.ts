/**
 * Escapes what could drive a terminal, and keeps line breaks and tabs. JSON keeps its meaning, and needs this too, since
 * `JSON.stringify` leaves U+007F to U+009F as they are.
 */
export function escapeControls(text: string): string {
  return text.replace(/[^\P{Cc}\n\t]/gu, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);
}
