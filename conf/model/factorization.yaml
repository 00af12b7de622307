name: factorization
rank: 32
user_bias: true
item_bias: true
year_bias: true
genre_bias: true
