# Synthetic ratings. The other data sets start from these settings.
name: demo
path: null       # data=file: the ratings. MovieLens: a local folder or zip instead of the download
test_path: null  # ratings to score, instead of a test split
items: null      # table of item, title, genres, year
users: null      # table of user and attributes
url: null
sha256: null
features: {}     # a column's kind (category, set, number, date, text or vector), or false to leave it out
text_model: null # a sentence model for text columns: a name on Hugging Face, or a folder
context: []      # columns of the ratings file that are known when a prediction is wanted

split: random    # random, time or last; for ml-100k also u1..u5, ua, ub
test_fraction: 0.1
val_fraction: 0.1  # of what is left after the test split
last_n: 1        # for split=last, which ignores the fractions unless they are 0
seed: 0

# How to read the files; null is "work it out".
scale: null      # [low,high,step], or [low,high] if continuous
missing: []      # codes that stand for "not rated", such as [-1,99]
levels: []       # ratings in words, from the lowest up
layout: long     # wide: a row for each user and a column for each item
sheet: null      # of a workbook: a name, or {ratings: NAME, items: NAME}; null is the first
partial_tables: false  # accept an item or user table whose ids mostly match no rating
delimiter: null
encoding: null
columns:         # a name, or a number from 1; time may be false, and rating for clicks
  user: null
  item: null
  rating: null
  time: null
  weight: null   # only if it is named
