// Local and session storage. A browser may block them, and then even naming one throws.

export function readStorage(storage, key) {
  try {
    return window[storage].getItem(key);
  } catch {
    return null;
  }
}

// With no text, it removes the entry. It returns whether it succeeded.
export function writeStorage(storage, key, text) {
  try {
    if (text) window[storage].setItem(key, text);
    else window[storage].removeItem(key);
    return true;
  } catch {
    return false;
  }
}

export function storageKeys(storage, prefix) {
  try {
    return Object.keys(window[storage]).filter((key) => key.startsWith(prefix));
  } catch {
    return [];
  }
}
