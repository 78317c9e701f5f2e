# Also pays for winning votes, keeping trust and pitching well, whatever becomes of the company.
weights:
  vote_won: 0.05
  trust: 0.3
  pitch: 0.05
