// crypto.randomUUID is missing where the page comes over plain HTTP from another machine.

export const randomInteger = () => crypto.getRandomValues(new Uint32Array(1))[0];

export const newId = () => `${Date.now()}-${randomInteger().toString(36)}`;
