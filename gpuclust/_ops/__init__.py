"""The operations that methods are built from: each a contract, a portable form and a dispatch."""
