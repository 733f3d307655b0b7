// Formats the numbers that depend on the pointer or the frame. The server formats all others.

const SI_PREFIXES = ["", "k", "M", "G", "T", "P"];
const threeDigitFormat = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
export const integerFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** Formats `value` with `unitLabel`. With `useSiPrefix`, 1500 b/s becomes "1.5 kb/s". */
export function formatQuantity(value, unitLabel, { useSiPrefix = false } = {}) {
  let power = 0;
  while (useSiPrefix && Math.abs(value) >= 999.5 && power < SI_PREFIXES.length - 1) {
    value /= 1000;
    power += 1;
  }
  const number = (Math.abs(value) >= 100 ? integerFormat : threeDigitFormat).format(value);
  const separator = /^[%/]/.test(unitLabel) ? "" : " ";
  return `${number}${separator}${SI_PREFIXES[power]}${unitLabel}`;
}
