"""What keeps an agent from doing harm: the sandbox, the network's allow-list, credentials and masking."""
