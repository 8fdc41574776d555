// Uncompressed ZIP archives (PKWARE APPNOTE, section 4.3). Browsers have no API for them.

// Without ZIP64, offsets have 32 bits and the entry count has 16.
const MAX_ARCHIVE_BYTES = 4e9;
const MAX_ENTRY_COUNT = 65_534;
const UTF8_FLAG = 0x800;
const UNIX_HOST = 3 << 8; // with MS-DOS as the host, Info-ZIP's unzip garbles UTF-8 names
const FILE_MODE = 0o100644;

const CRC_TABLE = Uint32Array.from({ length: 256 }, (_, value) => {
  for (let bit = 0; bit < 8; bit++) value = (value >>> 1) ^ (value & 1 ? 0xedb88320 : 0);
  return value;
});

async function computeCrc32(blob) {
  const reader = blob.stream().getReader();
  let crc = -1;
  for (let chunk; (chunk = (await reader.read()).value); ) {
    for (let index = 0; index < chunk.length; index++) crc = CRC_TABLE[(crc ^ chunk[index]) & 255] ^ (crc >>> 8);
  }
  return ~crc;
}

// Little-endian integers, as arrays of bytes.
const uint16 = (...values) => values.flatMap((value) => [value & 255, (value >>> 8) & 255]);
const uint32 = (...values) => values.flatMap((value) => uint16(value, value >>> 16));

async function createArchive(files, name) {
  const now = new Date();
  const time = (now.getHours() << 11) | (now.getMinutes() << 5) | (now.getSeconds() >> 1);
  const date = ((now.getFullYear() - 1980) << 9) | ((now.getMonth() + 1) << 5) | now.getDate();
  const [entries, directory] = [[], []];
  let offset = 0;
  for (const file of files) {
    const filename = new TextEncoder().encode(file.name);
    const crc = await computeCrc32(file);
    const fields = [...uint16(20, UTF8_FLAG, 0, time, date), ...uint32(crc, file.size, file.size), ...uint16(filename.length, 0)];
    const header = Uint8Array.from([...uint32(0x04034b50), ...fields, ...filename]);
    entries.push(header, file);
    directory.push(...uint32(0x02014b50), ...uint16(UNIX_HOST | 20), ...fields, ...uint16(0, 0, 0, 0, FILE_MODE), ...uint32(offset), ...filename);
    offset += header.length + file.size;
  }
  const end = [...uint32(0x06054b50), ...uint16(0, 0, files.length, files.length), ...uint32(directory.length, offset), ...uint16(0)];
  return new File([...entries, Uint8Array.from(directory), Uint8Array.from(end)], name, { type: "application/zip" });
}

/** Number the names that would collide, also on a disk that ignores case or Unicode normalization. */
function makeNamesUnique(files) {
  const usedNames = new Set();
  const normalize = (name) => name.normalize().toLowerCase();
  return files.map((file) => {
    let { name } = file;
    for (let number = 2; usedNames.has(normalize(name)); number++) name = file.name.replace(/(\.[^.]*)?$/, ` (${number})$1`);
    usedNames.add(normalize(name));
    return new File([file], name);
  });
}

/** Returns the files to save: usually one archive, and more where the format's limits require it. */
export function createArchives(files) {
  const groups = [];
  let byteCount = Infinity;
  for (const file of makeNamesUnique(files)) {
    if (byteCount + file.size > MAX_ARCHIVE_BYTES || groups.at(-1).length === MAX_ENTRY_COUNT) {
      groups.push([]);
      byteCount = 0;
    }
    groups.at(-1).push(file);
    byteCount += file.size;
  }
  const getName = (index) => (index ? `derained-${index + 1}.zip` : "derained.zip");
  return Promise.all(groups.map((group, index) => (group[0].size > MAX_ARCHIVE_BYTES ? group[0] : createArchive(group, getName(index)))));
}
