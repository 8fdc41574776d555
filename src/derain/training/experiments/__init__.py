"""The papers' experiments: ablations, the raindrop reproduction and PHMNet's attention figure."""
