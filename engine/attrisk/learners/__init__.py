"""What attackers know of some records, and the learners that attacks of every kind share."""
