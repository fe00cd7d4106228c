// Figures as people read them. What is not known is a dash.

/** @typedef {(value: Maybe<number>) => string} Format */

/** @param {(value: number) => string} format @returns {Format} */
const orDash = (format) => (value) => (value === null ? '–' : format(value));

/** About three digits. @param {number} value */
function digits(value) {
  const maximumFractionDigits = value >= 100 ? 0 : value >= 1 ? 1 : 2;
  return value.toLocaleString('en-US', { maximumFractionDigits });
}

/** @param {number} value @param {number} base @param {string[]} units */
function scaled(value, base, units) {
  const power = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log(value) / Math.log(base) + 1e-9)));
  return digits(value / base ** power) + units[power];
}

export const count = orDash((value) => Math.round(value).toLocaleString('en-US'));
export const rate = orDash((value) => (value < 10_000 ? digits(value) : scaled(value, 1000, ['', 'k', 'M', 'G'])));
export const bytes = orDash((value) => scaled(value, 1024, [' B', ' KiB', ' MiB', ' GiB', ' TiB']));
export const micros = orDash((value) => scaled(value, 1000, [' µs', ' ms', ' s']));
export const percent = orDash((share) => (share > 0 && share < 0.0001 ? '<0.01%' : `${digits(share * 100)}%`));

export const span = orDash((seconds) => {
  if (seconds < 90) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
});

/** @param {number} ms */
export const ago = (ms) => `${span((Date.now() - ms) / 1000)} ago`;

/** @param {number} ms @param {boolean} [withSeconds] */
export const clock = (ms, withSeconds = true) => new Date(ms).toTimeString().slice(0, withSeconds ? 8 : 5);

/** @param {number} amount @param {string} noun */
export const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? '' : 's'}`;

/** Characters that are invisible or reorder text, as escapes. @param {string} text */
export function inert(text) {
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (found) =>
    [...new TextEncoder().encode(found)].map((byte) => `\\x${byte.toString(16).padStart(2, '0')}`).join(''));
}

/** A key's name from its bytes, with escapes for those that are not UTF-8. @param {string} hex */
export function fromHex(hex) {
  return hex.replace(/[cd].[89ab].|e.(?:[89ab].){2}|f.(?:[89ab].){3}|../g, (character) => {
    try {
      return decodeURIComponent(character.replace(/../g, '%$&')).replace('\\', '\\\\');
    } catch {
      return character.replace(/../g, '\\x$&');
    }
  });
}
