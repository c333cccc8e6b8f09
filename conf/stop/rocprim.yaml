# rocPRIM's rule: five warmups, then batches of ten launches.
name: count
warmups: 5
samples: 10
batch: 10
