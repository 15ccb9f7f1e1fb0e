// IndexedDB's requests as promises. Workers import this too.

export const NAME = "lm-playground";

/**
 * @template T
 * @param {IDBRequest<T>} request
 * @returns {Promise<T>}
 */
export function result(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/**
 * @param {IDBObjectStore} store
 * @param {IDBKeyRange} [range]
 * @returns {Promise<[any, any][]>}
 */
export async function entries(store, range) {
  const [keys, values] = await Promise.all([result(store.getAllKeys(range)), result(store.getAll(range))]);
  return keys.map((key, place) => [key, values[place]]);
}

/** @param {string} id */
export const partsOf = (id) => IDBKeyRange.bound([id, -Infinity], [id, Infinity]);
