"""Forces each way in which a RoI operator can do its job on the CPU, to judge its choice and to fit its costs."""
