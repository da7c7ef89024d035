-- Statements that test_mysql_sql.py asks of icepilot and of MySQL. An indented line goes on from the one before.

-- division
SELECT 7/2, -7/2, 1/3, 2/3, 1/3*3, 1/3*100, 1.0/3, 1/3/3, 1/3 + 1/3, -(2/3), 1e0/4, 7/0, 7/0.0, 7e0/0, NULL/2
SELECT 7 DIV 2, -7 DIV 2, 7.9 DIV 2, 7e0 DIV 2, 7 DIV 0, 7 DIV 2 + 1, 7 % 3, -7 MOD 3, MOD(7.5, 2), 7.5e0 % 2, 7 % 0
SELECT id, qty / 2, price / qty, qty DIV 2, 10 % qty, discount / 2, qty / id * 100, ROUND(qty / 3, 2) FROM orders ORDER BY id
SELECT id, COALESCE(1 / qty, 0) * 100, IF(qty, 2 / qty, 0) * 100, CASE WHEN qty THEN 2 / qty END * 100, ABS(qty / 3)
  FROM orders ORDER BY id
SELECT id, CAST(qty / 3 AS DECIMAL(10, 6)), CONCAT(qty / 3), FLOOR(qty / 3), CEIL(qty / 3) FROM orders ORDER BY id
SELECT id FROM orders WHERE qty / 2 = 3.5 OR 1 / qty IS NULL ORDER BY id
SELECT AVG(qty), AVG(price), AVG(qty) * 100, ROUND(AVG(price), 2), SUM(qty) / COUNT(*), AVG(discount) FROM orders
SELECT AVG(qty), SUM(qty) / COUNT(*) FROM orders WHERE id < 0
SELECT id, small + 1, small * 2, -small, ABS(small) FROM edges ORDER BY id

-- quoting
SELECT "double", 'it''s', "say ""hi""", 'a\'b', "a\"b", 'tab\there', 'back\\slash', 'a\%b', '\q', 'a' "b" 'c' AS joined
SELECT `Mixed Case`, `order`, `edges`.`id`, shop.edges.small FROM `shop`.`edges` ORDER BY `id`
SELECT 1 AS `a``b`, 2 AS 'string', 3 "double", 4 Bare, 5 AS `select`, 6 AS 1st
SELECT ID, Name, `EMAIL`, c.Country, (id), `mixed case` FROM customers c JOIN edges USING (ID) ORDER BY Id
SELECT id FROM customers WHERE email LIKE '%\_50\%%' OR email LIKE 'back\\\\s%' OR name = "Zoë O'Neil" ORDER BY id
SELECT X'00ff', 0x616263, _binary'abc' AS b, _utf8mb4'é' AS e, N'ü' AS u, raw FROM edges WHERE raw = 'abc'
SELECT 1 /* a; b */ AS a, 1--1 AS b, /*!80000 2 + */ 3 AS c, /*!99999 2 + */ 3 AS d, /*+ HINT */ 5 AS e # ; f
SELECT 1+1, count( * ), NULL, TRUE, 1.50, -1, (SELECT max(id) FROM orders), CASE 1 WHEN 1 THEN 'a' END FROM DUAL
SELECT DISTINCT SQL_NO_CACHE upper(status) FROM orders USE INDEX () ORDER BY 1
SELECT * FROM (SELECT id AS Id, qty + 1 FROM orders) t ORDER BY ID LIMIT 2
SET sql_mode = 'ANSI_QUOTES,PIPES_AS_CONCAT,NO_BACKSLASH_ESCAPES'
SELECT "name" || '\' || id AS "Joined" FROM "customers" ORDER BY "id"
SET sql_mode = DEFAULT
SELECT "name" AS text, 1 || 0

-- null order
SELECT qty FROM orders ORDER BY qty
SELECT qty FROM orders ORDER BY qty DESC
SELECT status, placed_at FROM orders ORDER BY 1, 2 DESC LIMIT 1, 5
SELECT id FROM customers ORDER BY born IS NULL, born LIMIT 18446744073709551615 OFFSET 4
SELECT id, ROW_NUMBER() OVER (ORDER BY qty, id), RANK() OVER w, SUM(qty) OVER (ORDER BY customer_id) FROM orders
  WINDOW w AS (ORDER BY price DESC) ORDER BY id
SELECT id, COUNT(*) OVER (ORDER BY qty RANGE BETWEEN 2 PRECEDING AND CURRENT ROW) AS n FROM orders ORDER BY id
SELECT GROUP_CONCAT(id ORDER BY status, id) FROM orders
SELECT GROUP_CONCAT(id ORDER BY status DESC, id SEPARATOR '; ') FROM orders
SELECT country FROM customers UNION SELECT status FROM orders ORDER BY 1

-- operators
SELECT 1 <=> NULL, NULL <=> NULL, !0, !1 + 1, NOT 1 + 1, 1 XOR 1, 1 XOR 0 AND 0, 1 && 0, 0 || 1, 2 IS TRUE, 1 = 1 = 1
SELECT 5 & 3, 5 | 3, 5 ^ 3, 2 * 3 ^ 1, 1 << 2 + 1, 16 >> 2, 1 << 64, 1 | 2 & 4, 1 << 2 & 4, - 2 * 3, 1 + NULL IS NULL
SELECT '3' + 4, '1.5' * 2, 1 = '1', 1.5 = '1.5', TRUE + TRUE, 2 > 1.5e0, 1e3, .5, 'b' BETWEEN 'a' AND 'c'
SELECT id, vip, vip = 1, vip + 1, NOT score, id LIKE '1%', name REGEXP '^[A-Z]', name NOT RLIKE 'o' FROM customers ORDER BY id
SELECT id FROM customers WHERE vip AND score OR id IN ('2', 3) OR score = '1e10' ORDER BY id
SELECT id FROM orders WHERE qty > '2.5' AND BINARY status = 'paid' COLLATE utf8mb4_0900_bin ORDER BY id
SELECT id FROM edges WHERE id IN (2, 3) AND `Mixed Case` = 42
SELECT id, CASE WHEN vip THEN id ELSE 'none' END, IF(vip, vip, 2), IFNULL(born, 'never'), NULLIF(id, 2),
  COALESCE(credit, 0), ISNULL(email), GREATEST(id, credit), LEAST(id, 3) FROM customers ORDER BY id
SELECT CAST('12' AS SIGNED), CAST('12.7' AS UNSIGNED), CAST(12.5 AS SIGNED INTEGER), CAST(12 AS CHAR), CAST('abc' AS CHAR(2)),
  CAST(1.5 AS DECIMAL), CAST('1.25' AS DOUBLE), CAST(TRUE AS CHAR), CONVERT(5, CHAR), CAST('a' AS BINARY),
  CAST('x' AS CHAR CHARACTER SET utf8mb4), CONVERT('x' USING utf8mb4), CAST('2024-02-29 10:00:00.7' AS DATETIME)

-- grouping
SELECT status, COUNT(*) AS n, SUM(qty) AS qty FROM orders GROUP BY status HAVING n > 1 AND qty > 5 ORDER BY n + 1, status
SELECT status, SUM(qty) AS qty FROM orders GROUP BY status HAVING SUM(qty) > 4 ORDER BY status
SELECT id, qty * 2 AS Twice FROM orders HAVING twice > 5 ORDER BY -twice, id
SELECT YEAR(placed_at) AS Y, COUNT(*) FROM orders GROUP BY y ORDER BY y
SELECT DATE_FORMAT(placed_at, '%Y-%m'), qty / 2, COUNT(*) FROM orders GROUP BY DATE_FORMAT(placed_at, '%Y-%m'), qty / 2
  ORDER BY 1, 2
SELECT customer_id, status, SUM(price) AS total FROM orders WHERE customer_id < 4 GROUP BY customer_id, status WITH ROLLUP
  ORDER BY 1, 2
SELECT SUM(vip), AVG(vip), MAX(vip), SUM(id > 2), COUNT(DISTINCT vip, country), STD(id), VARIANCE(id), STDDEV_SAMP(id)
  FROM customers
SELECT customer_id, ANY_VALUE(customer_id + 1), GROUP_CONCAT(id, ':', qty ORDER BY id) FROM orders GROUP BY 1 ORDER BY 1
SELECT GROUP_CONCAT(DISTINCT status ORDER BY status DESC) FROM orders
SELECT c.id, o.id FROM customers c JOIN orders o WHERE o.customer_id = c.id ORDER BY 2
SELECT c.id, o.id FROM customers c STRAIGHT_JOIN orders o ON o.customer_id = c.id CROSS JOIN edges e ON e.id = c.id ORDER BY 2
WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 4) SELECT i / 2 FROM n ORDER BY i
SELECT id AS x FROM customers WHERE id < 3 UNION ALL SELECT status FROM orders WHERE id = 101 ORDER BY X

-- numbers
SELECT id, ROUND(price), ROUND(price, 1), ROUND(price, -1), ROUND(qty), ROUND(id, -1), TRUNCATE(price, 1), SIGN(qty),
  FLOOR(price), CEILING(price), FORMAT(price, 1), FORMAT(id * 1000, 0) FROM orders ORDER BY id
SELECT id, ROUND(score), ROUND(score, 1), TRUNCATE(score, 0), SQRT(score), LN(score), LOG(2, score), LOG2(id), LOG10(id),
  POW(id, 2), EXP(id), SIN(id), COS(id), TAN(id), ASIN(score), ACOS(score), ATAN(id), ATAN2(id, 2), DEGREES(id),
  RADIANS(id) FROM customers ORDER BY id
SELECT ROUND(PI(), 5), RAND() < 1, LENGTH(UUID()), ROUND(1.5, 3)

-- text
SELECT id, CONCAT(name, '-', id), CONCAT_WS('/', name, country, vip), LENGTH(name), CHAR_LENGTH(name), BIT_LENGTH(name),
  UPPER(email), LCASE(email), REVERSE(name), TRIM(name), LTRIM(name), RTRIM(name), TRIM(LEADING 'a' FROM email)
  FROM customers ORDER BY id
SELECT id, LEFT(email, id - 2), RIGHT(email, id - 2), SUBSTRING(name, id - 3), SUBSTR(email, -id, 2), MID(email, 2, id - 3),
  SUBSTRING(email FROM 2 FOR 3), SUBSTRING_INDEX(email, '@', 1), SUBSTRING_INDEX(email, '.', -1),
  SUBSTRING_INDEX(email, 'e', id - 3) FROM customers ORDER BY id
SELECT id, LOCATE('e', email), LOCATE('e', email, id - 1), INSTR(email, '@'), POSITION('@' IN email), REPLACE(email, 'e', 'EE'),
  REPEAT(country, id - 2), SPACE(id), LPAD(id, 3, '0'), RPAD(name, id - 2, 'xy'), STRCMP(country, 'IE'),
  FIELD(country, 'US', 'GB'), ELT(id, 'a', 'b'), FIND_IN_SET(country, 'IE,US') FROM customers ORDER BY id
SELECT id, ASCII(name), ASCII(SUBSTRING(name, 3)) FROM customers ORDER BY id
SET sql_select_limit = 18446744073709551615
SELECT id, HEX(id + 250), HEX(name), UNHEX(HEX(name)), MD5(name), REGEXP_LIKE(email, 'org$'), REGEXP_SUBSTR(email, '[a-z]+')
  FROM customers ORDER BY id
SELECT id, LENGTH(raw), HEX(raw) FROM edges ORDER BY id
SELECT JSON_EXTRACT('{"a": [1, {"b c": "x"}]}', '$.a[1]."b c"'), JSON_UNQUOTE(JSON_EXTRACT('{"a": "x"}', '$.a')),
  JSON_EXTRACT('{}', '$.a'), JSON_OBJECT('a', 1, 'b', 'x'), JSON_ARRAY(1, 'x', NULL, TRUE)
SELECT j -> '$.id', j ->> '$.name' FROM (SELECT JSON_OBJECT('id', id, 'name', name) AS j, id FROM customers) t ORDER BY id

-- times
SELECT id, YEAR(born), QUARTER(born), MONTH(born), DAY(born), DAYOFWEEK(born), WEEKDAY(born), DAYOFYEAR(born), DAYNAME(born),
  MONTHNAME(born), LAST_DAY(born), TO_DAYS(born), FROM_DAYS(TO_DAYS(born)), EXTRACT(YEAR_MONTH FROM born)
  FROM customers ORDER BY id
SELECT id, WEEK(placed_at), WEEK(placed_at, 1), WEEK(placed_at, 3), WEEKOFYEAR(placed_at), YEARWEEK(placed_at),
  YEARWEEK(placed_at, 3), EXTRACT(WEEK FROM placed_at), MAKEDATE(2024, qty) FROM orders ORDER BY id
SELECT id, DATE(placed_at), TIME(placed_at), HOUR(placed_at), MINUTE(placed_at), SECOND(placed_at), MICROSECOND(placed_at),
  EXTRACT(SECOND FROM placed_at), CAST(placed_at AS DATE), HOUR('10:11:12') FROM orders ORDER BY id
SELECT id, born + INTERVAL 1 MONTH, born - INTERVAL id DAY, INTERVAL 1 YEAR + born, DATE_ADD(born, INTERVAL 90 MINUTE),
  DATE_SUB(signed_up, INTERVAL '1' QUARTER), ADDDATE(born, 7), SUBDATE(born, INTERVAL id - 1 WEEK),
  signed_up + INTERVAL 1.5 SECOND, TIMESTAMPADD(HOUR, id, signed_up) FROM customers ORDER BY id
SELECT id, DATEDIFF(signed_up, born), TIMESTAMPDIFF(YEAR, born, signed_up), TIMESTAMPDIFF(MONTH, signed_up, born),
  TIMESTAMPDIFF(QUARTER, born, '2024-02-28'), TIMESTAMPDIFF(WEEK, born, signed_up), TIMESTAMPDIFF(DAY, signed_up, born),
  TIMESTAMPDIFF(HOUR, born, signed_up), TIMESTAMPDIFF(MINUTE, born, signed_up), TIMESTAMPDIFF(SECOND, born, signed_up)
  FROM customers ORDER BY id
SELECT id, DATE_FORMAT(placed_at, '%a %b %c %D %d %e %f %H %h %i %j %k %l %M %m %p %r %s %T %v %W %x %Y %y %% "at" \\'),
  DATE_FORMAT(placed_at, '%Y%m%d%H%i%s'), DATE_FORMAT(placed_at, '%Y-%m-01 00:00:00') FROM orders ORDER BY id
SELECT STR_TO_DATE('29/02/2024', '%d/%m/%Y'), STR_TO_DATE('May 1, 2013 9:30', '%M %d, %Y %H:%i'), STR_TO_DATE('09:30', '%H:%i'),
  STR_TO_DATE('20240229', '%Y%m%d'), DATE '2024-02-29', TIMESTAMP '2024-02-29 10:00:00', TIMESTAMP('2024-02-29')
SELECT id FROM customers WHERE born >= '2000-02-29 10:00:00' OR signed_up < '2022-01-01' ORDER BY id
SELECT id FROM orders WHERE placed_at >= DATE_FORMAT(DATE '2024-03-15', '%Y-%m-01') ORDER BY id
SELECT NOW() = CURRENT_TIMESTAMP, MICROSECOND(NOW()), CURDATE() = DATE(NOW()), UTC_TIMESTAMP = NOW(), UNIX_TIMESTAMP() > 0
SET time_zone = '+05:30'
SELECT id, signed_up, HOUR(signed_up), DATE(signed_up), FLOOR(UNIX_TIMESTAMP(signed_up)), FROM_UNIXTIME(id * 86400),
  FROM_UNIXTIME(id, '%H:%i'), CONVERT_TZ(signed_up, '+05:30', '-01:00') FROM customers
  WHERE signed_up >= '2023-01-01 06:00:00' ORDER BY id

-- variables
SET @a = 5, @b := 'text', @`c d` = 7 / 2, @day = '2000-01-01'
SET @e = (SELECT MAX(price) FROM orders), @A = @a + 1
SELECT @a, @b, @e, @missing, @a / 4, @`c d` = 3.5, DATABASE(), SCHEMA()
SELECT id FROM customers WHERE born > @day AND id < @a ORDER BY id
SET SESSION sql_select_limit = 2, @@autocommit = OFF
SELECT id, (SELECT COUNT(*) FROM (SELECT id FROM orders) t) AS n, @@session.autocommit FROM customers ORDER BY id DESC
SELECT id FROM customers ORDER BY id LIMIT 3
SET sql_select_limit = DEFAULT
SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED, READ ONLY
SELECT @@transaction_isolation, @@transaction_read_only, @@global.transaction_read_only

-- listings
SHOW TABLES
SHOW FULL TABLES FROM shop LIKE 'c%'
SHOW FULL TABLES WHERE Table_type = 'BASE TABLE' AND Tables_in_shop <> 'edges'
SHOW DATABASES LIKE 'sho_'
SHOW COLUMNS FROM customers WHERE Field IN ('id', 'born', 'signed_up', 'vip', 'score', 'credit')
DESCRIBE shop.orders placed_at
SHOW INDEX FROM orders
SHOW WARNINGS
SHOW VARIABLES LIKE 'AUTOCOMMIT'
SELECT COLUMN_NAME, ORDINAL_POSITION, DATA_TYPE, COLUMN_TYPE, IS_NULLABLE, NUMERIC_PRECISION, NUMERIC_SCALE, DATETIME_PRECISION,
  CHARACTER_MAXIMUM_LENGTH, CHARACTER_SET_NAME FROM information_schema.COLUMNS
  WHERE table_schema = DATABASE() AND table_name = 'customers' ORDER BY 2
SELECT T.TABLE_NAME, T.TABLE_TYPE FROM `INFORMATION_SCHEMA`.`TABLES` T WHERE T.TABLE_SCHEMA = 'shop' ORDER BY 1

-- errors
SELEC 1
SELECT 'open
SELECT nothing FROM orders
SELECT * FROM nothing
SELECT nothing(1)
SELECT id FROM orders, customers
SELECT id, COUNT(*) FROM orders GROUP BY status
SELECT (SELECT id FROM orders)
SELECT 9223372036854775807 + 1
SELECT @@nothing
SET nothing = 1
SET autocommit = 7
SET version = 1
USE nothing
SHOW TABLES FROM nothing
SHOW COLUMNS FROM nothing
SHOW CREATE TABLE nothing
DESCRIBE nothing
CREATE TABLE orders (id int)
CREATE DATABASE shop
KILL QUERY 999999
