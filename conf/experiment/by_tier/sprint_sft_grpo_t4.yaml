rollout: {group_size: 2}
