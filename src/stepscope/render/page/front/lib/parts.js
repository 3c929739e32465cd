// The bytes in which data reaches the page.

const ARRAYS = {
  int8: Int8Array,
  uint8: Uint8Array,
  int32: Int32Array,
  uint32: Uint32Array,
  float32: Float32Array,
  float64: Float64Array,
};

/** The sections that `packing.py` packed. */
export function unpack(buffer) {
  const bytes = new Uint8Array(buffer);
  let at = 4 + new DataView(buffer).getUint32(0, true);
  return JSON.parse(new TextDecoder().decode(bytes.subarray(4, at))).map(([section, columns]) => {
    for (const [name, type, length] of columns) {
      section[name] = new ARRAYS[type](length);
      const target = new Uint8Array(section[name].buffer);
      const width = ARRAYS[type].BYTES_PER_ELEMENT;
      for (let position = 0; position < width; position++) {
        for (let to = position; to < target.length; to += width) target[to] = bytes[at++];
      }
    }
    return section;
  });
}
