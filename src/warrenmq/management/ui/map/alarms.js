// How each resource's alarm is worded.

const BLOCKS = "publishers are blocked on every node";

export const ALARMS = {
  memory: { name: "Memory alarm", lacking: "memory", effect: BLOCKS },
  disk: { name: "Disk alarm", lacking: "disk space", effect: BLOCKS },
  file_descriptors: {
    name: "File descriptor alarm",
    lacking: "file descriptors",
    effect: "it refuses new clients",
  },
};

export const blocksPublishers = (resource) => ALARMS[resource].effect === BLOCKS;
